//! What is safe in OpenAI's API: Responses, its compaction, and Chat Completions.
//!
//! Left out on purpose: every tool that the server runs, `web_search_options`, a stored `prompt` or
//! `conversation` (either can hold tools), and content that is a URL or a stored file.

use super::Fields;
use super::Shape::{Base64, Data, DataUrl, Either, Model, Object, Scalar, Word};

pub static REQUEST: Fields = Fields(&[
    ("model", Model),
    ("input", Either(&Scalar, &ITEM)),
    ("instructions", Either(&Scalar, &ITEM)),
    ("messages", Object(&ITEM)),
    ("tools", Object(&TOOL)),
    ("functions", Object(&TOOL)),
    (
        "tool_choice",
        Either(&Word(&["auto", "none", "required"]), &TOOL_CHOICE),
    ),
    ("function_call", Either(&Scalar, &FUNCTION)),
    ("prediction", Object(&PREDICTION)),
    ("stream", Scalar),
    ("store", Scalar),
    ("background", Scalar),
    ("include", Scalar),
    ("previous_response_id", Scalar),
    ("parallel_tool_calls", Scalar),
    ("max_tokens", Scalar),
    ("max_output_tokens", Scalar),
    ("max_completion_tokens", Scalar),
    ("max_tool_calls", Scalar),
    ("temperature", Scalar),
    ("top_p", Scalar),
    ("top_k", Scalar),
    ("min_p", Scalar),
    ("n", Scalar),
    ("seed", Scalar),
    ("stop", Scalar),
    ("logprobs", Scalar),
    ("top_logprobs", Scalar),
    ("frequency_penalty", Scalar),
    ("presence_penalty", Scalar),
    ("repetition_penalty", Scalar),
    ("reasoning_effort", Scalar),
    ("verbosity", Scalar),
    ("modalities", Scalar),
    ("truncation", Scalar),
    ("service_tier", Scalar),
    ("user", Scalar),
    ("safety_identifier", Scalar),
    ("prompt_cache_key", Scalar),
    ("prompt_cache_retention", Scalar),
    ("prompt_cache_options", Data),
    ("stream_options", Data),
    ("reasoning", Data),
    ("thinking", Data),
    ("text", Data),
    ("response_format", Data),
    ("audio", Data),
    ("logit_bias", Data),
    ("context_management", Data),
    ("access_programs", Data),
    ("metadata", Data),
    ("client_metadata", Data),
]);

/// A message, a call of one of the caller's tools, its result, or another step of the conversation.
static ITEM: Fields = Fields(&[
    (
        "type",
        Word(&[
            "message",
            "agent_message",
            "reasoning",
            "function_call",
            "function_call_output",
            "custom_tool_call",
            "custom_tool_call_output",
            "local_shell_call",
            "local_shell_call_output",
            "apply_patch_call",
            "apply_patch_call_output",
            "tool_search_call",
            "tool_search_output",
            "additional_tools",
            "configuration_update",
            "compaction",
            "compaction_summary",
            "compaction_trigger",
            "context_compaction",
            "item_reference",
        ]),
    ),
    ("id", Scalar),
    ("role", Scalar),
    ("content", Either(&Scalar, &PART)),
    ("output", Either(&Scalar, &PART)),
    ("summary", Object(&PART)),
    ("call_id", Scalar),
    ("name", Scalar),
    ("namespace", Scalar),
    ("status", Scalar),
    ("phase", Scalar),
    ("author", Scalar),
    ("recipient", Scalar),
    ("execution", Scalar),
    ("encrypted_content", Scalar),
    ("tool_call_id", Scalar),
    ("refusal", Scalar),
    ("reasoning_content", Scalar),
    ("async", Scalar),
    ("arguments", Data),
    ("input", Data),
    ("action", Data),
    ("operation", Data),
    ("caller", Data),
    ("reasoning", Data),
    ("reasoning_details", Data),
    ("annotations", Data),
    ("encrypted_function_args", Data),
    ("internal_chat_message_metadata_passthrough", Data),
    ("tool_calls", Data),
    ("function_call", Data),
    // An item can add tools to those of the request.
    ("tools", Object(&TOOL)),
]);

static PART: Fields = Fields(&[
    (
        "type",
        Word(&[
            "text",
            "input_text",
            "output_text",
            "summary_text",
            "reasoning_text",
            "refusal",
            "encrypted_content",
            "input_image",
            "image_url",
            "input_file",
            "file",
            "input_audio",
        ]),
    ),
    ("text", Data),
    ("image_url", Either(&DataUrl, &IMAGE)),
    ("audio_url", DataUrl),
    ("file_data", Base64),
    ("file", Object(&FILE)),
    ("input_audio", Object(&AUDIO)),
    ("detail", Scalar),
    ("filename", Scalar),
    ("refusal", Scalar),
    ("encrypted_content", Scalar),
    ("annotations", Data),
    ("logprobs", Data),
    ("cache_control", Data),
    ("prompt_cache_breakpoint", Data),
]);

static IMAGE: Fields = Fields(&[("url", DataUrl), ("detail", Scalar)]);

static FILE: Fields = Fields(&[("file_data", Base64), ("filename", Scalar)]);

static AUDIO: Fields = Fields(&[("data", Base64), ("format", Scalar)]);

/// Only tools that the caller runs. `tool_search` looks through the tools of the request itself.
static TOOL: Fields = Fields(&[
    (
        "type",
        Word(&[
            "function",
            "custom",
            "namespace",
            "tool_search",
            "local_shell",
            "apply_patch",
        ]),
    ),
    ("name", Scalar),
    ("description", Data),
    ("parameters", Data),
    ("output_schema", Data),
    ("format", Data),
    ("cache_control", Data),
    ("strict", Scalar),
    ("defer_loading", Scalar),
    ("execution", Scalar),
    ("async", Scalar),
    ("function", Object(&FUNCTION)),
    ("custom", Object(&FUNCTION)),
    ("tools", Object(&TOOL)),
]);

static FUNCTION: Fields = Fields(&[
    ("name", Scalar),
    ("strict", Scalar),
    ("description", Data),
    ("parameters", Data),
    ("format", Data),
]);

static TOOL_CHOICE: Fields = Fields(&[
    (
        "type",
        Word(&["function", "custom", "allowed_tools", "apply_patch"]),
    ),
    ("name", Scalar),
    ("mode", Scalar),
    ("function", Object(&FUNCTION)),
    ("custom", Object(&FUNCTION)),
    ("tools", Object(&TOOL)),
    ("allowed_tools", Object(&TOOL_CHOICE)),
]);

static PREDICTION: Fields = Fields(&[
    ("type", Word(&["content"])),
    ("content", Either(&Scalar, &PART)),
]);
