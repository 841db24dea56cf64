import os

# A test must not pass because the interpreter stepped in for the compiler.
os.environ["EINJIT_FALLBACK"] = "0"
