# shellcheck shell=sh disable=SC2154
# Runs inside a copy of base's disk, before a recipe's own script. recipe.py sets the variables.
set -eu

# apt reads only the downloaded packages, and keeps nothing about them on the disk.
mkdir -p /tmp/apt/lists/partial /tmp/apt/cache/archives/partial /tmp/apt/empty
echo "deb [trusted=yes] file:$inputs/debian ./" >/tmp/apt/sources.list
cat >/tmp/apt/options <<'END'
Dir::Etc::SourceList "/tmp/apt/sources.list";
Dir::Etc::SourceParts "/tmp/apt/empty";
Dir::State::Lists "/tmp/apt/lists";
Dir::Cache "/tmp/apt/cache";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
DPkg::Use-Pty "false";
DPkg::Options {
    "--force-unsafe-io";
    "--path-exclude=/usr/share/man/*";
    "--path-exclude=/usr/share/info/*";
    "--path-exclude=/usr/share/locale/*/LC_MESSAGES/*";
    "--path-exclude=/usr/share/doc/*";
    "--path-include=/usr/share/doc/*/copyright";
    "--path-include=/usr/share/man/man[0-9]";
};
END
apt-get --config-file /tmp/apt/options update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get --config-file /tmp/apt/options --yes install $packages

printf 'ENV_ID=%s\nTEMPLATE_ID=%s\nBUILD_ID=%s\n' "$template_id" "$template_id" "$build_id" >/.e2b
chmod -R a+rwx /usr/local
