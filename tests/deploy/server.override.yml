# Stands in for the internet: the server is fl.example.test on a network of the test's own.
services:
  server:
    ports: !reset []
    networks:
      default:
      internet: {aliases: [fl.example.test]}
  prometheus:
    ports: !reset []

  # Both want a password. One drops links sooner than a client's pings can keep them busy.
  proxy: &proxy
    image: ${FEDSKEW_PROMETHEUS_IMAGE}
    entrypoint:
      - sh
      - -c
      - |
        printf 'Port 3128\nConnectPort 443\nBasicAuth site s3cret\nTimeout %s\n' "$$0" > /tmp/conf
        exec tinyproxy -d -c /tmp/conf
    command: ["15"]
    networks: [internet, office]
  hasty-proxy:
    <<: *proxy
    command: ["4"]

networks:
  internet: {internal: true}
  office: {internal: true}
