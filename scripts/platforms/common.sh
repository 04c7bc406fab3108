# shellcheck shell=bash
# What the scripts beside this one share. Each installs what it needs, and only once.

# Installs those of these Debian packages that are missing.
debian_packages() {
  local package missing=()
  for package; do
    dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  local apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
  [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_packages FOLDER MICROMAMBA_ARGUMENTS...
conda_packages() {
  local folder=$1
  shift
  [ "$(cat "$folder/stamp" 2>/dev/null)" != "$*" ] || return 0
  command -v micromamba >/dev/null || { echo "$0 needs micromamba on PATH." >&2; exit 1; }
  rm -rf "$folder"
  # Not --quiet, which also hides why it fails.
  local log
  log=$(micromamba create -y -p "$(realpath -m "$folder")" --override-channels -c conda-forge "$@" 2>&1) ||
    { echo "$log" >&2; exit 1; }
  echo "$*" >"$folder/stamp"
}
