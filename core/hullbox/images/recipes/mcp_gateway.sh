# shellcheck shell=sh disable=SC2154
# Installs the MCP gateway and the preinstalled servers, apart from the Python and Node packages that users change.

home=/opt/mcp-gateway
python3 -m venv --without-pip $home/venv
python3 -m pip --python $home/venv/bin/python install --quiet --no-index --no-deps --no-cache-dir "$inputs"/wheels/*.whl
cp -R "$inputs/npm/node_modules" "$inputs/files/catalog.json" $home

libraries=$($home/venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp -R "$inputs/files/hullbox" "$libraries"
$home/venv/bin/python -m compileall -q "$libraries/hullbox"

write_program() {
    printf '#!%s -I\nfrom hullbox.mcp_gateway.%s import %s\n%s()\n' $home/venv/bin/python "$2" "$3" "$3" >"$1"
    chmod 0755 "$1"
}
write_program /usr/bin/mcp-gateway command main
write_program $home/run-module preload run_module
