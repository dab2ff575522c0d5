# Sourced by the other scripts. `environment [EXTRAS]` installs the project in .venv and enters it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
    unset PYTHONDONTWRITEBYTECODE # Or every process would compile torch anew.
    local venv=$root/.venv python
    if [[ ! -f $venv/pyvenv.cfg ]]; then
        echo "Making the environment in $venv. This downloads torch, once." >&2
        if command -v uv >/dev/null; then
            uv venv --quiet --python '>=3.11,<3.15' "$venv"
        else
            python=$(find_python)
            "$python" -m venv "$venv" || { rm -rf "$venv" && return 1; }
        fi
    fi
    local bin=$venv/bin
    [[ -d $bin ]] || bin=$venv/Scripts # Windows
    export VIRTUAL_ENV=$venv PATH=$bin:$PATH
    command -v uv >/dev/null || python -m pip install --quiet uv >&2
    (cd "$root" && uv pip install --quiet --constraints constraints.txt --editable ".${1:-}")
}

find_python() {
    local name
    for name in python3 python python3.14 python3.13 python3.12 python3.11; do
        if "$name" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "fedskew needs Python 3.11 to 3.14. Install it, or uv, which can fetch one." >&2
    return 1
}
