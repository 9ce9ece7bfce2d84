"""A fit of many blocks of features, each shrunk by as much as the rows say it should be."""
