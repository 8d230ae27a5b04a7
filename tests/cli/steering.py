import json


def saying(text):
    """The flags that make any model say exactly this."""
    return ["--grammar", f"root ::= {json.dumps(text, ensure_ascii=False)}"]
