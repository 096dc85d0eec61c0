"""The command line. Each command is a thin layer over the Python call of the same name.

`adm1opt --help` imports every module here. So they import whatever needs NumPy or pandas only within their functions,
or through the lazy names of `ao`.
"""
