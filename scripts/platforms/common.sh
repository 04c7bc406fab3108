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

# begin_library PREFIX CMAKE_OPTIONS...
# Ends the script if PREFIX has been filled the same way. Otherwise goes to an empty folder.
begin_library() {
  stamp="$(cat "$0" "${BASH_SOURCE[0]}" | cksum) ${CC:-} ${*:2}"
  mkdir -p "$1" && cd "$1" || exit
  [ "$(cat stamp 2>/dev/null)" != "$stamp" ] || exit 0
  prefix=$PWD work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
}

# unpack_source NAME VERSION SHA256 DEBIAN_RELEASES URL
unpack_source() {
  # Those releases serve the makers' own archive, so there the machine's mirror will do.
  if grep -qsE "^VERSION_CODENAME=($4)\$" /etc/os-release; then
    # shellcheck disable=SC2016  # apt fills these in.
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Label: Debian' 'Component: main' |
      sort -u >sources.list
    mkdir -p lists/partial
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
      -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" source --download-only "$1" >/dev/null
    mv "$1_$2.orig.tar.gz" source.tar.gz
  else
    curl -fsSL -o source.tar.gz "$5"
  fi
  local found
  found=$(cmake -E sha256sum source.tar.gz)
  if [ "${found%% *}" != "$3" ]; then
    echo "The source of $1 $2 has the checksum ${found%% *}, not $3." >&2
    exit 1
  fi
  cmake -E tar xf source.tar.gz
}

# install_library FOLDER CMAKE_OPTIONS...
install_library() {
  {
    cmake -S "$1" -B objects -G Ninja -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_INSTALL_PREFIX="$prefix" "${@:2}" &&
      cmake --build objects --target install
  } >log 2>&1 || { cat log >&2; exit 1; }
  echo "$stamp" >"$prefix/stamp"
}
