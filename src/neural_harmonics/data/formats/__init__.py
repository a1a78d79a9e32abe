"""One reader for each family of image files. A reader takes a file's header first, and its pixels
only on request, so that whatever is past a limit is refused before it is decoded.
"""
