from server import serving


def saying(text):
    """The flags that make any model say exactly this."""
    return ["--grammar", serving.saying(text)["grammar"]]
