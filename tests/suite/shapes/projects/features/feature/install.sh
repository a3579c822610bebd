#!/bin/sh
set -e
apt-get install -y --no-install-recommends bats
mkdir -p /opt/bats/bin
cat >/opt/bats/bin/run-bats <<END
#!/bin/sh
exec bats --formatter "$FORMATTER" "\$@"
END
chmod +x /opt/bats/bin/run-bats
