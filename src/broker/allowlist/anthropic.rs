//! What is safe in Anthropic's Messages API.
//!
//! Left out on purpose: `mcp_servers`, `container`, every tool that the server runs, and a source
//! that is a URL or a stored file.

use super::Fields;
use super::Shape::{Data, Either, Model, Object, Scalar, Word};

pub static REQUEST: Fields = Fields(&[
    ("model", Model),
    ("system", Either(&Scalar, &BLOCK)),
    ("messages", Object(&MESSAGE)),
    ("tools", Object(&TOOL)),
    ("tool_choice", Object(&TOOL_CHOICE)),
    ("context_management", Object(&CONTEXT_MANAGEMENT)),
    ("fallbacks", Either(&Scalar, &FALLBACK)),
    ("max_tokens", Scalar),
    ("stream", Scalar),
    ("stop_sequences", Scalar),
    ("temperature", Scalar),
    ("top_k", Scalar),
    ("top_p", Scalar),
    ("service_tier", Scalar),
    ("speed", Scalar),
    ("inference_geo", Scalar),
    ("anthropic_version", Scalar),
    ("fallback_credit_token", Data),
    ("thinking", Data),
    ("output_config", Data),
    ("output_format", Data),
    ("cache_control", Data),
    ("metadata", Data),
    ("diagnostics", Data),
    ("safeguards", Data),
]);

static MESSAGE: Fields = Fields(&[
    ("role", Scalar),
    ("content", Either(&Scalar, &BLOCK)),
    ("output_config", Data),
    ("clear_at", Data),
]);

static BLOCK: Fields = Fields(&[
    (
        "type",
        Word(&[
            "text",
            "image",
            "document",
            "search_result",
            "thinking",
            "redacted_thinking",
            "tool_use",
            "tool_result",
            "tool_reference",
            "tool_addition",
            "tool_removal",
            "compaction",
            "fallback",
        ]),
    ),
    ("text", Data),
    ("id", Scalar),
    ("name", Scalar),
    ("input", Data),
    ("tool_use_id", Scalar),
    ("content", Either(&Scalar, &BLOCK)),
    ("is_error", Scalar),
    ("cache_control", Data),
    ("thinking", Data),
    ("signature", Scalar),
    ("data", Scalar),
    ("title", Scalar),
    ("context", Scalar),
    ("tool_name", Scalar),
    ("toolset_name", Scalar),
    ("encrypted_content", Scalar),
    ("citations", Data),
    ("caller", Data),
    ("from", Data),
    ("to", Data),
    // A search result's source is a label, which is not fetched.
    ("source", Either(&Scalar, &SOURCE)),
    // A message can add a tool to those of the request.
    ("tool", Object(&TOOL_CHANGE)),
]);

static SOURCE: Fields = Fields(&[
    ("type", Word(&["base64", "text", "content"])),
    ("media_type", Scalar),
    ("data", Scalar),
    ("content", Either(&Scalar, &BLOCK)),
]);

static TOOL_CHANGE: Fields = Fields(&[
    ("type", Word(&["tool_reference", "tool_definition"])),
    ("name", Scalar),
    ("definition", Object(&TOOL)),
]);

/// Only tools that the caller runs.
static TOOL: Fields = Fields(&[
    (
        "type",
        Word(&[
            "custom",
            "bash_*",
            "text_editor_*",
            "computer_*",
            "memory_*",
        ]),
    ),
    ("name", Scalar),
    ("description", Data),
    ("input_schema", Data),
    ("input_examples", Data),
    ("cache_control", Data),
    ("strict", Scalar),
    ("defer_loading", Scalar),
    ("eager_input_streaming", Scalar),
    ("max_characters", Scalar),
    ("display_width_px", Scalar),
    ("display_height_px", Scalar),
    ("display_number", Scalar),
    ("enable_zoom", Scalar),
    ("allowed_callers", Word(&["direct"])),
]);

static TOOL_CHOICE: Fields = Fields(&[
    ("type", Word(&["auto", "any", "tool", "none"])),
    ("name", Scalar),
    ("disable_parallel_tool_use", Scalar),
]);

static CONTEXT_MANAGEMENT: Fields = Fields(&[("edits", Object(&CONTEXT_EDIT))]);

static CONTEXT_EDIT: Fields = Fields(&[
    (
        "type",
        Word(&["clear_thinking_*", "clear_tool_uses_*", "compact_*"]),
    ),
    ("keep", Data),
    ("trigger", Data),
    ("clear_at_least", Data),
    ("clear_tool_inputs", Scalar),
    ("exclude_tools", Scalar),
    ("instructions", Scalar),
    ("pause_after_compaction", Scalar),
]);

static FALLBACK: Fields = Fields(&[
    ("model", Model),
    ("max_tokens", Scalar),
    ("speed", Scalar),
    ("thinking", Data),
    ("output_config", Data),
]);
