# Installs what the tests need into $TOOLS, outside the checkout. Source it, then call the need_* functions.
services=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export TOOLS=${AGENTMESH_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/agentmesh-tests}
export PATH=$TOOLS/python/bin:$TOOLS/conda/bin:$PATH:$TOOLS/browser/commands
mkdir -p "$TOOLS"

# once NAME STAMP COMMAND...: runs the command unless it has succeeded with this stamp before.
once() {
  local name=$1 stamp=$2
  shift 2
  [[ -f $TOOLS/$name.stamp && $(<"$TOOLS/$name.stamp") == "$stamp" ]] && return
  echo "installing $name into $TOOLS" >&2
  rm -rf "${TOOLS:?}/$name"
  "$@" >&2
  echo "$stamp" >"$TOOLS/$name.stamp"
}

from_conda() {
  local prefix=$1
  shift
  micromamba create -q -y -p "$TOOLS/$prefix" --override-channels -c conda-forge "$@"
}

from_apt() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -q >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$@" >&2
}

# from_debian NAME PACKAGE...: unpacks the packages, and those of their dependencies that are missing, without root.
from_debian() (
  command -v apt-get >/dev/null || { echo "install ${*:2}" >&2; return 1; }
  mkdir -p "$TOOLS/$1/apt/partial" && cd "$TOOLS/$1"
  shift
  local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o "Dir::Cache::Archives=$PWD/apt"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "$@"
  for package in apt/*.deb; do dpkg -x "$package" .; done
  rm -r apt
)

has_runtimes() {
  java -version 2>&1 | grep -qE 'version "(1[7-9]|[2-9][0-9])' && command -v mvn >/dev/null &&
    python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

need_runtimes() {
  has_runtimes && return
  if command -v micromamba >/dev/null; then
    from_conda conda openjdk=17 maven python=3.11 >&2
  elif command -v apt-get >/dev/null; then
    from_apt default-jre-headless maven python3-venv
  fi
  hash -r
  has_runtimes || { echo "install Java 17 or later, Maven and Python 3.10 or later, or else micromamba" >&2; return 1; }
}

need_kafka() {
  need_runtimes
  once kafka "$(<"$services/kafka.pom.xml")" \
    mvn -q -B -f "$services/kafka.pom.xml" dependency:copy-dependencies -DoutputDirectory="$TOOLS/kafka"
}

install_apicurio() {
  mkdir "$TOOLS/apicurio"
  (cd "$TOOLS/apicurio" &&
    mvn -q -B dependency:copy -DoutputDirectory=. -Dartifact="io.apicurio:apicurio-registry-app:$1:tar.gz:all" &&
    tar xzf ./*-all.tar.gz && mv ./*-runner.jar runner.jar)
}

need_apicurio() {
  need_runtimes
  once apicurio 2.3.1.Final install_apicurio 2.3.1.Final
}

install_python() {
  python3 -m venv "$TOOLS/python"
  "$TOOLS/python/bin/pip" install -q --disable-pip-version-check -r "$services/requirements.txt"
}

need_python() {
  need_runtimes
  once python "$(<"$services/requirements.txt")" eval 'hash -r; install_python'
}

install_browser() {
  local root=$TOOLS/browser
  from_debian browser chromium
  local libraries=("$root"/{,usr/}lib/*-linux-gnu{,/pulseaudio})
  mkdir "$root/commands"
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$(IFS=:; echo "${libraries[*]}")" "$root/usr/lib/chromium/chromium" \
    >"$root/commands/chromium"
  chmod +x "$root/commands/chromium"
}

need_browser() {
  command -v chromium >/dev/null || once browser debian install_browser
}

install_model() {
  local dir=$TOOLS/model
  command -v micromamba >/dev/null || { echo "the model test installs llama.cpp with micromamba; install that first" >&2; return 1; }
  from_conda model 'llama.cpp=*=cpu*'
  python3 -m venv "$dir/venv"
  "$dir/venv/bin/pip" install -q --disable-pip-version-check huggingface_hub gguf==0.19.0 numpy
  "$dir/venv/bin/hf" download "$1" model.safetensors config.json tokenizer.json tokenizer_config.json --local-dir "$dir/weights"
  "$dir/venv/bin/python" "$services/to_gguf.py" "$dir/weights" "$dir/model.gguf"
  rm -r "$dir/weights" "$dir/venv"
}

need_model() {
  need_runtimes
  once model SmolLM2-360M-Instruct install_model HuggingFaceTB/SmolLM2-360M-Instruct
}

install_jaeger() {
  command -v go >/dev/null || from_conda go go
  mkdir "$TOOLS/jaeger"
  (cd "$TOOLS/jaeger" && PATH=$PATH:$TOOLS/go/bin && go mod init local/jaeger && go get -tool "$1@$2" && go build -o jaeger "$1")
}

need_jaeger() {
  once jaeger v1.75.0 install_jaeger github.com/jaegertracing/jaeger/cmd/jaeger v1.75.0
}
