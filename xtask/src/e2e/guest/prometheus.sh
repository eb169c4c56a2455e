# shellcheck shell=bash
# A Prometheus that scrapes the guards with the labels that the chart's PodMonitor gives them.

start_prometheus() {
    api GET "$GUARDS" | jq --arg alerts "$CHART/files/alerts.yaml" '{
        global: {scrape_interval: "5s", evaluation_interval: "5s"},
        rule_files: [$alerts],
        scrape_configs: [{job_name: "readguard/readguard", honor_labels: true, static_configs: [
            .items[] | {targets: ["\(.status.podIP):9464"],
                labels: {node: .spec.nodeName, namespace: "readguard", pod: .metadata.name}}]}]
    }' >/run/prometheus.yaml
    daemon prometheus --config.file=/run/prometheus.yaml --storage.tsdb.path=/run/prometheus \
        --web.listen-address=127.0.0.1:9090
    within 180 prometheus_api rules
}

prometheus_api() { curl -sS --fail-with-body --max-time 30 "http://127.0.0.1:9090/api/v1/$1" "${@:2}"; }
series_of() { prometheus_api query --data-urlencode "query=$1" | jq -ec .data.result; }
value_is() { equal "$(series_of "$1" | jq -r '[.[].value[1]] | join(" ")')" "$2"; }
has_data() { series_of "$1" | jq -e 'length > 0'; }

alerts_are() {
    equal "$(prometheus_api alerts | jq -r '[.data.alerts[].labels.alertname] | unique | join(" ")')" "$1"
}

metrics_are_clean() {
    curl -fsS -H 'Accept: text/plain' "http://$(guard .status.podIP):9464/metrics" | promtool check metrics
}

panel() {
    jq -r --argjson at "$1" '.panels[$at].targets[0].expr' "$CHART/files/dashboard.json"
}

# The queries of the dashboard and of the manual, one on each line.
queries() {
    jq -r '.. | .expr? // empty | sub("\\$__rate_interval"; "5m"; "g")' "$CHART/files/dashboard.json"
    # shellcheck disable=SC2016
    sed -n '/^## Queries/,$ s/^|.*| `\(.*\)` |$/\1/p' /payload/docs/reference/metrics.md
}

# No table is near full here, so the query for leakers finds nothing, and the one for filling
# tables has data only without its threshold.
every_query_has_data() {
    local query count=0
    while read -r query; do
        series_of "$query" >/dev/null || return
        count=$((count + 1))
        [[ $query == readguard_leaker_slots ]] || within 60 has_data "${query% > 0.8}" || return
    done < <(queries)
    echo "measured: $count queries"
    ((count >= 18))
}
