"""`smooth=True`: the selected terms and columns, estimated again as shrunken shapes."""
