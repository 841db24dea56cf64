# Sourced from the repository root. Enters .venv, first creating it and installing the tools if need be.

# $PYTHON, or else one that extended-einsum supports. With an older one its tests are skipped.
choose_python() {
    local candidate
    for candidate in python3 python3.12 python3.13 python3.14 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python3; do
        if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo python3
}

[ -x .venv/bin/python ] || "${PYTHON:-$(choose_python)}" -m venv .venv
export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
unset CONDA_PREFIX # maturin refuses to choose between two environments

if ! cmp -s python/requirements-dev.txt .venv/requirements-dev.txt; then
    # PyTorch alone is gigabytes, which uv installs several times faster. It does not read pip's settings.
    python -m pip install --quiet --disable-pip-version-check uv
    uv pip install --quiet -r python/requirements-dev.txt ||
        python -m pip install --quiet --disable-pip-version-check -r python/requirements-dev.txt
    cp python/requirements-dev.txt .venv/
fi
