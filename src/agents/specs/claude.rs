//! Claude Code.

use crate::agents::decoders::Decoder;
use crate::agents::spec::Condition::{
    DeniesTools, Interactive, Login, NoWeb, NotSigningIn, Resuming, SigningIn, Unattended,
};
use crate::agents::spec::{
    AgentSpec, Format, McpServerTemplate, ModelNames, SettingsFile, VersionPin, always, variable,
    when,
};
use crate::model::config::Kind;

pub static SPEC: AgentSpec = AgentSpec {
    kind: Kind::Claude,
    program: "claude",
    pin: VersionPin {
        version: "2.1.358",
        npm_package: "@anthropic-ai/claude-code",
    },
    decoder: Decoder::Claude,

    arguments: &[
        when(&[NotSigningIn], &["--permission-mode", "bypassPermissions"]),
        // These two stop a repo's own hooks, `env` and MCP servers from applying unasked.
        always(&["--setting-sources", "user"]),
        when(
            &[NotSigningIn],
            &["--strict-mcp-config", "--mcp-config=${home}/mcp.json"],
        ),
        when(
            &[Unattended],
            &["-p", "--output-format", "stream-json", "--verbose"],
        ),
        when(&[Resuming], &["--resume=${session}"]),
        when(
            &[Interactive],
            &["--append-system-prompt-file", "${home}/briefing.md"],
        ),
        when(&[SigningIn], &["auth", "login"]),
        when(
            &[NotSigningIn, DeniesTools],
            &["--disallowedTools=${denied_tools}"],
        ),
    ],
    model_argument: "--model=${model}",
    environment: &[
        always(variable("CLAUDE_CONFIG_DIR", "${folder}")),
        always(variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")),
        // A background command would keep the process alive after its result.
        always(variable("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")),
        always(variable("CLAUDE_CODE_MAX_RETRIES", "${retries}")),
        // The provider runs the advisor, and the account's MCP servers.
        when(&[NoWeb], variable("CLAUDE_CODE_DISABLE_ADVISOR_TOOL", "1")),
        when(&[NoWeb], variable("ENABLE_CLAUDEAI_MCP_SERVERS", "false")),
        when(&[Login], variable("CLAUDE_CODE_SHELL", "${shim_dir}/bash")),
    ],
    files: &[
        always(MCP_CONFIG),
        // Its settings are new each time, so it would ask all of its first-run questions again.
        when(&[Interactive], FIRST_RUN_ANSWERS),
        always(SETTINGS),
    ],
    denied_tools: &[
        when(&[NoWeb], "WebSearch"),
        // It attaches each file that the briefing mentions with an `@`, and does so before the
        // login is sealed.
        when(&[Login], "Read(/${credential})"),
        when(&[Login], "Read(//proc/**/environ)"),
        // It reloads its settings, which can name programs that it would start with no shim.
        when(&[Login], "Edit(/${folder}/**)"),
        // These would go straight to the vendor's hosts, where the broker cannot check them.
        when(&[Login, NoWeb], "WebFetch"),
        when(&[Login, NoWeb], "RemoteTrigger"),
        when(&[Login, NoWeb], "Artifact"),
    ],
    mcp_server: McpServerTemplate {
        entry: r#""${name}": {
            "type": "http",
            "url": "${url}",
            "headers": {"Authorization": "Bearer ${token}"}
        }"#,
        separator: ",",
    },
    briefing_prefix: "",

    folder: ".claude",
    login_files: &[".credentials.json"],
    login_hosts: &["api.anthropic.com", "claude.ai", "platform.claude.com"],
    session_folder: "projects",
    sign_in_hint: None,
    signed_out_exit_code: None,

    models: ModelNames {
        default: "claude-opus-5-6",
        aliases: &[
            ("default", "claude-opus-5-6"),
            ("fable", "claude-fable-5-2"),
            ("haiku", "claude-haiku-5-5"),
            ("opus", "claude-opus-5-6"),
            ("opusplan", "claude-sonnet-5-6"),
            ("sonnet", "claude-sonnet-5-6"),
        ],
        // This asks for a long context.
        option_suffix: Some("[1m]"),
    },
    rules_template: include_str!("../../../templates/agents/claude.md"),
};

const MCP_CONFIG: SettingsFile = SettingsFile {
    path: "${home}/mcp.json",
    format: Format::Json,
    parts: &[always(r#"{"mcpServers": {${mcp_servers}}}"#)],
};

const FIRST_RUN_ANSWERS: SettingsFile = SettingsFile {
    path: "${folder}/.claude.json",
    format: Format::Json,
    parts: &[always(
        r#"{
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": ["${token_end}"]},
            "projects": {"${repo}": {"hasTrustDialogAccepted": true}}
        }"#,
    )],
};

const SETTINGS: SettingsFile = SettingsFile {
    path: "${folder}/settings.json",
    format: Format::Json,
    parts: &[
        // WebFetch would first ask Anthropic about each host, which a run with a key cannot reach.
        always(r#"{"skipWebFetchPreflight": true}"#),
        when(
            &[Interactive],
            r#"{"skipDangerousModePermissionPrompt": true}"#,
        ),
    ],
};
