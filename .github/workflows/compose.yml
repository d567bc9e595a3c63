name: Compose

on: workflow_dispatch

permissions:
  contents: read

jobs:
  send-an-event:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - run: docker compose up --build --wait
      - name: Send an event
        run: |
          echo '{"id":"evt_1","type":"customer.created","data":{"id":"cus_1","version":1}}' |
            docker compose exec -T edge hookgate send --source crm --payload -
      - name: Wait for its row
        timeout-minutes: 2
        run: |
          until docker compose exec -T postgres psql -U hookgate -Atc 'select id from hookgate.records' | grep -x cus_1; do
            sleep 1
          done
      - name: Wait for Grafana to count it
        timeout-minutes: 2
        run: |
          grafana=http://127.0.0.1:3000/api
          curl --fail --silent --show-error --output /dev/null "$grafana/dashboards/uid/hookgate-overview"
          until curl --fail --silent --get "$grafana/datasources/proxy/uid/prometheus/api/v1/query" \
            --data-urlencode 'query=hookgate_consumer_events_total > 0' | grep applied; do
            sleep 1
          done
      - if: failure()
        run: docker compose logs
      - if: always()
        run: docker compose down --volumes
