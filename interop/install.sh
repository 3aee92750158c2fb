#!/usr/bin/env bash
# Installs the client libraries of the interop tests, and links their interpreters into .runtime/.
# With micromamba, mamba or conda it writes only to this directory and the user's cache. Otherwise it installs Debian packages.
set -euo pipefail
cd "$(dirname "$0")"

# install_conda_environment NAME SPEC... creates an environment unless one with the same SPECs exists, and sets $prefix to its path.
install_conda_environment() {
  prefix="${XDG_CACHE_HOME:-$HOME/.cache}/spillway/interop-$1"
  shift
  if [ -f "$prefix/.complete" ] && [ "$(cat "$prefix/.complete")" = "$*" ]; then
    return
  fi
  echo "Installing $* from conda-forge into $prefix."
  rm -rf "$prefix"
  "$conda_tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" > "$prefix/.complete"
}

# install_debian_packages PACKAGE... installs the PACKAGEs unless all of them are installed.
install_debian_packages() {
  if [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" = $# ]; then
    return
  fi
  local apt_get=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
  if [ "$(id -u)" != 0 ]; then
    apt_get=(sudo "${apt_get[@]}")
  fi
  "${apt_get[@]}" update
  "${apt_get[@]}" install -y --no-install-recommends "$@"
}

has_command() { command -v "$1" >/dev/null; }

conda_tool=
for candidate in conda mamba micromamba; do
  if has_command "$candidate"; then
    conda_tool=$candidate
  fi
done

if [ -n "$conda_tool" ]; then
  # The tests install the broker themselves.
  install_conda_environment python python=3.12 celery=5.6.3 pika=1.3.1
  python_path=$prefix/bin/python
  if ! has_command npm; then
    install_conda_environment node 'nodejs>=18'
    PATH=$prefix/bin:$PATH
  fi
elif has_command apt-get; then
  packages=(python3-celery python3-pika)
  has_command npm || packages+=(nodejs npm)
  has_command rabbitmq-server || packages+=(rabbitmq-server)
  install_debian_packages "${packages[@]}"
  python_path=/usr/bin/python3
else
  echo "Cannot install Celery and pika: no package manager was found. Put micromamba, mamba, conda or apt-get on the PATH." >&2
  exit 1
fi

npm ci --prefix workers --prefer-offline --ignore-scripts --no-audit --no-fund
mkdir -p .runtime
ln -sf "$python_path" .runtime/python
ln -sf "$(command -v node)" .runtime/node
