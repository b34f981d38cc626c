# Installs what the tests of `agentmesh deploy` need. Source it after tools.sh.
export PATH=$PATH:$TOOLS/deploy/bin:$TOOLS/prometheus/usr/bin:$TOOLS/node/bin:$TOOLS/kubernetes/commands

# Users who have no micromamba may have the programs.
conda_unless_there() {
  local name=$1 programs=$2
  shift 2
  if command -v micromamba >/dev/null; then
    once "$name" "$*" from_conda "$name" "$@"
  else
    hash $programs 2>/dev/null || { echo "install micromamba, or else: $programs" >&2; return 1; }
  fi
}

# conda-forge's build has no promtool.
need_prometheus() {
  hash prometheus promtool 2>/dev/null || once prometheus debian from_debian prometheus prometheus
}

# In an environment of its own, whose python3 stays off the PATH.
install_kubernetes_schemas() {
  python3 -m venv "$TOOLS/kubernetes"
  "$TOOLS/kubernetes/bin/pip" install -q --disable-pip-version-check "kubernetes-validate==$1"
  mkdir "$TOOLS/kubernetes/commands"
  ln -s ../bin/kubernetes-validate "$TOOLS/kubernetes/commands/"
}

# Grafana's own types of a dashboard, and its grammar of TraceQL.
need_grafana_schema() {
  local packages=(@grafana/grafana-foundation-sdk@0.0.21 @grafana/lezer-traceql@1.0.0 @lezer/lr@1.4.15 typescript@5.9.3)
  hash node npm 2>/dev/null || conda_unless_there node "node npm" nodejs
  once grafana "${packages[*]}" npm install --silent --ignore-scripts --prefix "$TOOLS/grafana" "${packages[@]}"
  export AGENTMESH_TEST_GRAFANA_SCHEMA=$TOOLS/grafana
}

need_deploy_tools() {
  need_python
  need_prometheus
  need_grafana_schema
  conda_unless_there deploy "helm docker-compose" kubernetes-helm docker-compose
  once kubernetes 1.37.0 install_kubernetes_schemas 1.37.0
  export AGENTMESH_TEST_YAML_PYTHON=$TOOLS/kubernetes/bin/python
}
