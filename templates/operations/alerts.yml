# Prometheus rules. They expect the scrape job to be named `agentlab`.
groups:
  - name: agentlab
    rules:
      - alert: AgentlabDown
        expr: up{job="agentlab"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The daemon does not answer."
      - alert: AgentlabProductionHeld
        expr: sum by (instance) (agentlab_executions{state=~"failed|unknown"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A plan failed or was lost, and holds its target. See `agentlab status`."
      - alert: AgentlabTrunkHalted
        expr: agentlab_trunk_halted == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The chain of approvals is forked or rewound, so nothing starts."
      - alert: AgentlabRemoteBehind
        expr: time() - agentlab_remote_synced_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The remote has not taken a fetch or a push for a quarter of an hour. See the daemon's log."
      - alert: AgentlabNoAgentCanWork
        expr: max by (instance) (agentlab_agent_available) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Every agent is held by a limit, a budget, a pause or a missing key."
      - alert: AgentlabBudgetNearlySpent
        expr: agentlab_spend_today_dollars / agentlab_budget_day_dollars > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Over 80% of today's budget is spent."
      - alert: AgentlabTasksNeedYou
        expr: sum by (instance) (agentlab_tasks{state=~"asking|failed|invalid"}) + on (instance) agentlab_tasks_stuck > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "Tasks have been waiting for a person for hours."
