use super::*;

fn fault(rest: &str) -> String {
    Config::parse(format!("version: 1\nagents:\n  a:\n    kind: claude\n{rest}").as_bytes())
        .unwrap_err()
        .at("c")
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    let faults = [
        "    timout: 5m",
        "    colour: red",
        "    timeout: 30",
        "    provider: nowhere",
        "    provider: openai",
        "    allow: ['**']",
        "    kind: codex",
        "  b:\n    kind: command",
        "  b:\n    kind: cursor",
        "  my agent: {kind: codex}",
        "tasks: [tasks, plans/next]",
        "providers:\n  anthropic:\n    key: sk-ant-abc123",
        "providers:\n  local: {api: openai}",
        "targets:\n  prod:\n    mounts: [srv]",
        "targets:\n\tprod: {}",
        "    budget: 5",
        "    budget: {run: '2,50'}",
        "    budget: {run: 2,50}",
        "    parallel: 0",
        "    parallel: 2\n  a-2: {kind: codex}",
        "    provider: ollama",
        "timezone: CEST",
        "review: {by: b}",
        "retry: {times: -1}",
        "prices: {m: {input: 1}}",
        "    auth: login\n    parallel: 2",
        "    egress: [example.com/simple]",
        "    egress:\n      - *.example.com",
        "    services: loki",
        "    mcp: {docs: search}",
        "    mcp: [docs]",
        "    mounts: {scratch: /}",
        "    mounts: {intake: /var/run/docker.sock}",
        "services: {loki: {url: 'http://me:pw@loki'}}",
        "services: {loki: {url: 'http://loki', methods: TRACE}}",
        "mcp: {docs: {}}",
        "guards: {deny: ['curl | sh']}",
        "forge: {kind: forgejo, repo: a/b, secret: T}",
        "forge: {kind: github, repo: 'https://github.com/a/b', secret: T}",
        "channels: {team: {kind: slack, url: 'https://example.com/x'}}",
        "channels: {phone: {kind: ntfy, url: 'https://example.com'}}",
        "channels: {chat: {kind: telegram, secret: T, chat: -5, users: ['@me']}}",
        "channels: {mail: {kind: email, url: 'smtp://mail', from: a@example.com}}",
        "channels: {hook: {kind: webhook, url: 'http://h', secret: T, chat: 1}}",
        "    engine: tcp://box:2375",
        "    engine: box",
        "    engine: ssh://box\n    mounts: {intake: /srv/in}",
        "targets: {prod: {certs: /etc/certs}}",
    ];
    insta::assert_snapshot!(faults.map(fault).join("\n"));
}

#[test]
fn a_newer_version_is_refused_for_its_version() {
    let fault = Config::parse(b"novelty: 1\nversion: 2\n").unwrap_err();
    assert!(fault.message.contains("version 1, not 2"), "{fault:?}");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let text = "\u{feff}Version: 1\r\n\
                Agents:\r\n  Zed: {Kind: Codex, lane: docs/}\r\n  a: {kind: claude}\r\n\
                providers:\r\n  openai:\r\n    Base-URL: http://127.0.0.1:1/v1/\r\n\
                targets:\r\n#  prod: {}\r\n";
    let config = Config::parse(text.as_bytes()).unwrap();
    assert_eq!(
        config.agents.keys().map(|name| &**name).collect::<Vec<_>>(),
        ["zed", "a"]
    );
    let zed = config.agent("zed").unwrap();
    assert!(zed.lane.as_ref().unwrap().matches("docs/a.md"));
    let provider = config.provider_of(zed).unwrap();
    assert_eq!(provider.base_url, "http://127.0.0.1:1");
    assert_eq!(provider.key.as_deref(), Some("OPENAI_API_KEY"));
    assert!(config.targets.is_empty());
}
