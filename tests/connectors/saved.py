"""Small files for the readers' tests."""

from streamsel.connectors import Reading, open_source


def save(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def columns(source, names=None):
    return source.read(source.names if names is None else names).to_pydict()


def opened(folder, content, name="table.csv", **options):
    return open_source(save(folder, content, name), reading=Reading(**options))


def noted(source, words):
    return any(words in note for note in source.notes)
