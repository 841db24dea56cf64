# Sourced from the repository root. Enters .venv, first creating it and installing the tools if need be.

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
unset CONDA_PREFIX # maturin refuses to choose between two environments

if ! cmp -s python/requirements-dev.txt .venv/requirements-dev.txt; then
    python -m pip install --quiet --disable-pip-version-check -r python/requirements-dev.txt
    cp python/requirements-dev.txt .venv/
fi
