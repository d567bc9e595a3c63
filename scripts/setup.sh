#!/usr/bin/env bash
# Installs the system packages that a task needs and this machine lacks.
# Usage: scripts/setup.sh build|run|test|lint|bench|deploy
set -euo pipefail

build=(compiler make pkg-config openssl-headers zlib-headers)
services=(java maven postgres procps)
case "${1:-}" in
  build) needs=("${build[@]}") ;;
  run) needs=("${build[@]}" "${services[@]}" curl openssl) ;;
  test) needs=("${build[@]}" "${services[@]}" curl openssl kcat nginx pgbouncer chromium prometheus) ;;
  lint) needs=("${build[@]}" shellcheck) ;;
  bench) needs=("${build[@]}" "${services[@]}" go node) ;;
  deploy) needs=("${build[@]}" prometheus node) ;;
  *) echo "usage: $0 build|run|test|lint|bench|deploy" >&2; exit 2 ;;
esac

fail() { echo "error: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# The first version in the output of a command, as MAJOR.MINOR.
version_from() {
  local output pattern='(^v| | go)([0-9]+)(\.([0-9]+))?'
  output=$("$@" 2>/dev/null) && [[ $output =~ $pattern ]] &&
    echo "${BASH_REMATCH[2]}.${BASH_REMATCH[4]:-0}"
}

# at_least WANTED FOUND, both as MAJOR.MINOR
at_least() {
  [[ $2 ]] && ((${2%.*} > ${1%.*} || (${2%.*} == ${1%.*} && ${2#*.} >= ${1#*.})))
}

# Sets name, wanted, site and found (empty if it does not run). Fails for what is no toolchain.
toolchain() {
  local probe
  case $1 in
    java) name=Java wanted=25.0 site=adoptium.net probe=("${JAVA_HOME:+$JAVA_HOME/bin/}javac" --version) ;;
    maven) name=Maven wanted=3.10 site=maven.apache.org probe=(mvn --version) ;;
    go) name=Go wanted=1.27 site=go.dev probe=(go version) ;;
    node) name=Node.js wanted=26.0 site=nodejs.org probe=(node --version) ;;
    *) return 1 ;;
  esac
  found=$(version_from "${probe[@]}") || found=
}

has_postgres() {
  local server
  for server in postgres /usr/lib/postgresql/*/bin/postgres /usr/pgsql-*/bin/postgres \
    /usr/libexec/postgresql*/bin/postgres {/opt/homebrew,/usr/local}/opt/postgresql*/bin/postgres; do
    at_least 15.0 "$(version_from "$server" --version)" && return
  done
  return 1
}

present() {
  case $1 in
    compiler) has cc && has c++ ;;
    openssl-headers) pkg-config --exists openssl 2>/dev/null ;;
    zlib-headers) pkg-config --exists zlib 2>/dev/null ;;
    java | maven | go) toolchain "$1" && at_least "$wanted" "$found" ;;
    postgres) has_postgres ;;
    prometheus) has prometheus && has promtool ;;
    procps) has pgrep && has ps ;;
    nginx | pgbouncer) has "$1" || has "/usr/sbin/$1" ;;
    node) toolchain node && at_least "$wanted" "$found" && has npm ;;
    *) has "$1" ;;
  esac
}

packages_for() {
  case $manager:$1 in
    apt-get:compiler) echo g++ ;;
    apt-get:openssl-headers) echo libssl-dev ;;
    apt-get:zlib-headers) echo zlib1g-dev ;;
    apt-get:java) echo default-jdk-headless ;;
    apt-get:postgres) echo postgresql ;;
    apt-get:go) echo golang-go ;;
    dnf:compiler) echo gcc-c++ ;;
    dnf:pkg-config) echo pkgconf-pkg-config ;;
    dnf:openssl-headers) echo openssl-devel ;;
    dnf:zlib-headers) echo zlib-devel ;;
    dnf:java) echo java-latest-openjdk-devel ;;
    dnf:postgres) echo postgresql-server ;;
    dnf:procps) echo procps-ng ;;
    dnf:shellcheck) echo ShellCheck ;;
    dnf:go) echo golang ;;
    pacman:compiler) echo gcc ;;
    pacman:pkg-config | brew:pkg-config) echo pkgconf ;;
    pacman:java) echo jdk-openjdk ;;
    pacman:procps) echo procps-ng ;;
    brew:compiler) fail "a C++ compiler is missing; on macOS, run: xcode-select --install" ;;
    brew:java) echo temurin ;;
    brew:postgres) echo postgresql@17 ;;
    brew:node) echo node ;;
    *:openssl-headers) echo openssl ;;
    *:zlib-headers) echo zlib ;;
    *:postgres) echo postgresql ;;
    *:node) echo nodejs npm ;;
    *) echo "$1" ;;
  esac
}

find_missing() {
  local need
  missing=()
  for need in "${needs[@]}"; do
    present "$need" || missing+=("$need")
  done
}

# Installing a package would not replace the toolchain that PATH or JAVA_HOME selects.
reject_old_toolchains() {
  local need old=0
  for need in "${missing[@]}"; do
    if toolchain "$need" && [[ $found ]] && ! at_least "$wanted" "$found"; then
      echo "error: $name ${found%.0} is too old; install ${wanted%.0} or later: https://$site" >&2
      old=1
    fi
  done
  ((old == 0)) || exit 1
}

has cargo || fail "Rust is missing: https://rustup.rs"
if [[ $1 == lint ]] && ! { cargo fmt --version && cargo clippy --version; } &>/dev/null; then
  echo "Installing with rustup: rustfmt clippy"
  rustup component add rustfmt clippy
fi

find_missing
((${#missing[@]})) || exit 0
reject_old_toolchains

for manager in apt-get dnf pacman brew ""; do
  has "$manager" && break
done
[[ $manager ]] || fail "found none of apt-get, dnf, pacman and brew; please install: ${missing[*]}"

names=
for need in "${missing[@]}"; do
  names+=" $(packages_for "$need")"
done
read -ra packages <<<"$names"
echo "Installing with $manager: ${packages[*]}"

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
case $manager in
  apt-get)
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
    ;;
  dnf) as_root dnf install -y "${packages[@]}" ;;
  pacman) as_root pacman -S --needed --noconfirm "${packages[@]}" ;;
  brew) brew install "${packages[@]}" ;;
esac

find_missing
((${#missing[@]})) || exit 0
reject_old_toolchains
fail "still missing or too old (PostgreSQL must be 15 or later): ${missing[*]}"
