//! Codex CLI.

use crate::agents::decoders::Decoder;
use crate::agents::spec::Condition::{
    Interactive, Key, Login, NoWeb, NotSigningIn, Resuming, SigningIn, Unattended, Web,
};
use crate::agents::spec::{
    AgentSpec, Format, McpServerTemplate, ModelNames, SettingsFile, VersionPin, always, variable,
    when,
};
use crate::model::config::Kind;

pub static SPEC: AgentSpec = AgentSpec {
    kind: Kind::Codex,
    program: "codex",
    pin: VersionPin {
        version: "0.177.3",
        npm_package: "@openai/codex",
    },
    decoder: Decoder::Codex,

    arguments: &[
        when(&[Unattended], &["exec", "--json"]),
        // The container is the sandbox. Codex's own cannot start without capabilities.
        when(
            &[NotSigningIn],
            &["--dangerously-bypass-approvals-and-sandbox"],
        ),
        when(&[Resuming], &["resume", "${session}"]),
        when(&[Unattended], &["-"]),
        when(&[SigningIn], &["login", "--device-auth"]),
    ],
    model_argument: "--model=${model}",
    environment: &[
        always(variable("CODEX_HOME", "${folder}")),
        // It gives the end of a limit in local time, with no zone.
        when(&[Login], variable("TZ", "UTC")),
    ],
    files: &[always(CONFIG)],
    denied_tools: &[],
    mcp_server: McpServerTemplate {
        // The timeouts are long because the broker has its own, and explains them.
        entry: r#"
[mcp_servers.${name}]
url = "${url}"
bearer_token_env_var = "${token_variable}"
required = true
startup_timeout_sec = 60
tool_timeout_sec = 3600
"#,
        separator: "",
    },
    briefing_prefix: "",

    folder: ".codex",
    login_files: &["auth.json"],
    // An account may be routed to a region of its own.
    login_hosts: &["chatgpt.com", "*.chatgpt.com", "auth.openai.com"],
    session_folder: "sessions",
    sign_in_hint: None,
    signed_out_exit_code: None,

    models: ModelNames {
        default: "gpt-6.3-astra",
        aliases: &[],
        option_suffix: None,
    },
    rules_template: include_str!("../../../templates/agents/codex.md"),
};

const CONFIG: SettingsFile = SettingsFile {
    path: "${folder}/config.toml",
    format: Format::Text,
    parts: &[
        always(COMMON_SETTINGS),
        when(&[Web], "web_search = \"live\"\n"),
        when(&[NoWeb], "web_search = \"disabled\"\n"),
        when(&[NoWeb], "features.image_generation = false\n"),
        when(
            &[Interactive],
            "developer_instructions = ${briefing_toml}\n",
        ),
        when(
            &[Interactive],
            "projects.\"${repo}\".trust_level = \"untrusted\"\n",
        ),
        // Commands could ask that daemon for the login's token.
        when(&[Login], "features.daemon_auto_start = false\n"),
        when(&[Key], BROKER_AS_PROVIDER),
        always("${mcp_servers}"),
    ],
};

/// A login shell would replace the image's `PATH` with that of `/etc/profile`.
const COMMON_SETTINGS: &str = r#"check_for_update_on_startup = false
allow_login_shell = false
cli_auth_credentials_store = "file"
analytics.enabled = false
features.plugins = false
features.apps = false
features.omit_skill_descriptions = false
features.unbounded_connection_retries = false
"#;

/// A provider of our own speaks plain HTTP, where the built-in one first tries a websocket.
const BROKER_AS_PROVIDER: &str = r#"model_provider = "agentlab"

[model_providers.agentlab]
name = "agentlab"
base_url = "http://${relay}/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = ${retries}
"#;
