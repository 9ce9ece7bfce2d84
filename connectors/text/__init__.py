"""Files of text and workbooks, read as tables whose cells are still text."""
