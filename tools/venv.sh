# Sourced by the scripts beside it, which set ROOT to the checkout.

# use_venv FOLDER PIP_ARGUMENT...
# Make the virtual environment ROOT/FOLDER, install into it, and put it first on PATH.
# It is installed again only when the arguments or the declared dependencies change.
use_venv() {
    local venv="$ROOT/$1" wanted
    shift
    wanted=$({ echo "$ROOT $*"; cat "$ROOT/setup.py" "$ROOT/benchmarks/requirements.txt"; } | cksum)

    if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $venv" >&2
        [ -x "$venv/bin/pip" ] || create_venv "$venv"
        (cd "$ROOT" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2)
        echo "$wanted" >"$venv/installed"
    fi
    export PATH="$venv/bin:$PATH"
}

create_venv() {
    local python="${PYTHON:-python3}"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "$python is not Python 3.11 or later; name one that is, as in PYTHON=python3.12 $0" >&2
        exit 1
    fi
    "$python" -m venv "$1"
}
