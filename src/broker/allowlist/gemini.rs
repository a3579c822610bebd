//! What is safe in the Gemini API. Each key may also be spelt in snake case.
//!
//! Left out on purpose: every tool but `functionDeclarations`, `fileData`, and `cachedContent`,
//! which can hold tools.

use super::Fields;
use super::Shape::{Data, Either, Model, Object, Scalar};

pub static REQUEST: Fields = Fields(&[
    ("model", Model),
    ("contents", Object(&CONTENT)),
    ("systemInstruction", Either(&Scalar, &CONTENT)),
    ("tools", Object(&TOOL)),
    ("toolConfig", Object(&TOOL_CONFIG)),
    ("serviceTier", Scalar),
    ("store", Scalar),
    ("stream", Scalar),
    ("generationConfig", Data),
    ("safetySettings", Data),
    ("labels", Data),
    // `countTokens` takes a whole request in this.
    ("generateContentRequest", Object(&REQUEST)),
]);

static CONTENT: Fields = Fields(&[("role", Scalar), ("parts", Object(&PART))]);

static PART: Fields = Fields(&[
    ("text", Data),
    ("thought", Scalar),
    ("thoughtSignature", Scalar),
    ("functionCall", Data),
    ("functionResponse", Object(&FUNCTION_RESPONSE)),
    ("inlineData", Object(&BLOB)),
    ("mediaResolution", Data),
    ("videoMetadata", Data),
    ("partMetadata", Data),
]);

static FUNCTION_RESPONSE: Fields = Fields(&[
    ("id", Scalar),
    ("name", Scalar),
    ("willContinue", Scalar),
    ("scheduling", Scalar),
    ("response", Data),
    ("parts", Object(&PART)),
]);

static BLOB: Fields = Fields(&[
    ("mimeType", Scalar),
    ("data", Scalar),
    ("displayName", Scalar),
]);

static TOOL: Fields = Fields(&[("functionDeclarations", Data)]);

static TOOL_CONFIG: Fields = Fields(&[("functionCallingConfig", Data)]);
