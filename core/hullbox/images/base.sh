# shellcheck shell=sh
# Runs inside the base tree once its packages are installed.
set -eu

useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 0440 /etc/sudoers.d/user

passwd --quiet --delete user
passwd --quiet --delete root

# Installations share this disk, so each makes its own key and ids when it first boots.
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id

# Running .pyc files directly is not worth a unit at every boot.
rm -f /usr/lib/binfmt.d/python3*.conf

ln -s yarnpkg /usr/bin/yarn

# As on E2B, `pip install` and `npm install -g` need neither sudo nor a virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
mkdir -p /code /usr/local/lib/node_modules "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
chmod -R a+rwx /code /usr/local

# As in the official `python` images, any installer may replace any Python package.
marker=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')/EXTERNALLY-MANAGED
dpkg-divert --quiet --local --rename --add "$marker"
echo 'DPkg::Post-Invoke { "/usr/lib/hullbox/adopt-python-packages || true"; };' >/etc/apt/apt.conf.d/90hullbox-python
/usr/lib/hullbox/adopt-python-packages
