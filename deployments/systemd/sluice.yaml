# /etc/sluice/sluice.yaml. After an edit: systemctl reload sluice
# Variables come from /etc/sluice/secrets.env, which is read only at a restart.
data: /var/lib/sluice

# These two serve only this machine.
mqtt: 127.0.0.1:1883
http: 127.0.0.1:8080

# For other machines. The group sluice must be able to read both files.
# mqtts: ":8883"
# https: ":443"
# tls-cert: /etc/sluice/fullchain.pem
# tls-key: /etc/sluice/key.pem

users:
  - {name: admin, password: "${ADMIN_PASSWORD}", admin: true}
