//! Gemini CLI.

use crate::agents::decoders::Decoder;
use crate::agents::spec::Condition::{
    Interactive, Key, Login, NoWeb, NotSigningIn, Resuming, Unattended, Web,
};
use crate::agents::spec::{
    AgentSpec, Format, McpServerTemplate, ModelNames, SettingsFile, VersionPin, always, variable,
    when,
};
use crate::model::config::Kind;

pub static SPEC: AgentSpec = AgentSpec {
    kind: Kind::Gemini,
    program: "gemini",
    pin: VersionPin {
        version: "0.72.0",
        npm_package: "@google/gemini-cli",
    },
    decoder: Decoder::Gemini,

    arguments: &[
        when(&[Unattended], &["-o", "stream-json"]),
        when(&[NotSigningIn], &["--approval-mode", "yolo"]),
        when(&[Resuming], &["--resume=${session}"]),
        // It works unattended only where it trusts. Its kit hides the repo's settings from it.
        always(&["--skip-trust"]),
    ],
    model_argument: "--model=${model}",
    environment: &[
        always(variable("GEMINI_CLI_HOME", "${cli_home}")),
        // Otherwise it starts a second copy of itself, which costs a second and 145 MB.
        always(variable("GEMINI_CLI_NO_RELAUNCH", "true")),
        always(variable("NO_BROWSER", "true")),
        // The broker holds a reply's headers for minutes while it waits out a limit.
        always(variable("GEMINI_API_HEADERS_TIMEOUT_MS", "600000")),
    ],
    files: &[
        always(SETTINGS),
        always(BRIEFING_COMMAND),
        when(&[Interactive], BRIEFING),
    ],
    denied_tools: &[],
    mcp_server: McpServerTemplate {
        entry: r#""${name}": {
            "httpUrl": "${url}",
            "headers": {"Authorization": "Bearer ${token}"}
        }"#,
        separator: ",",
    },
    // In a plain prompt, one `@word` that names a file makes the CLI rewrite the text around every
    // `@`. What follows a custom command is passed on as it is.
    briefing_prefix: "/agentlab-briefing\n\n",

    folder: ".gemini",
    login_files: &["oauth_creds.json", "google_accounts.json"],
    login_hosts: &[
        "oauth2.googleapis.com",
        "www.googleapis.com",
        "cloudcode-pa.googleapis.com",
    ],
    session_folder: "tmp",
    sign_in_hint: Some("Gemini CLI signs in as it starts. When it shows its prompt, type /quit."),
    signed_out_exit_code: Some(41),

    models: ModelNames {
        // Where it is not told which, it may choose Flash for a small task.
        default: "gemini-3.1-pro-preview-customtools",
        aliases: &[
            ("auto", "gemini-3.1-pro-preview-customtools"),
            ("flash", "gemini-3.8-flash"),
            ("flash-lite", "gemini-3.5-flash-lite"),
            ("pro", "gemini-3.1-pro-preview-customtools"),
        ],
        option_suffix: None,
    },
    rules_template: include_str!("../../../templates/agents/gemini.md"),
};

const SETTINGS: SettingsFile = SettingsFile {
    path: "${folder}/settings.json",
    format: Format::Json,
    parts: &[
        when(&[Web], r#"{"tools": {"exclude": []}}"#),
        // Both of these tools ask the provider to do the work.
        when(
            &[NoWeb],
            r#"{"tools": {"exclude": ["google_web_search", "web_fetch"]}}"#,
        ),
        when(
            &[Login],
            r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#,
        ),
        when(
            &[Key],
            r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#,
        ),
        always(COMMON_SETTINGS),
    ],
};

const COMMON_SETTINGS: &str = r#"{
    "privacy": {"usageStatisticsEnabled": false},
    "telemetry": {"enabled": false},
    "general": {
        "enableAutoUpdate": false,
        "enableAutoUpdateNotification": false,
        "maxAttempts": ${retries}
    },
    "advanced": {"ignoreLocalEnv": true},
    "mcpServers": {${mcp_servers}}
}"#;

/// The custom command that `briefing_prefix` calls.
const BRIEFING_COMMAND: SettingsFile = SettingsFile {
    path: "${folder}/commands/agentlab-briefing.toml",
    format: Format::Text,
    parts: &[always("prompt = 'Your briefing:'\n")],
};

const BRIEFING: SettingsFile = SettingsFile {
    path: "${folder}/GEMINI.md",
    format: Format::Text,
    parts: &[always("${briefing}")],
};
