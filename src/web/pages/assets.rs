//! The console's style sheet, scripts and icon, which are built into the program.
//!
//! Every address of an asset ends in a digest of them all, so a browser may cache them for ever.

use std::sync::LazyLock;

use anyhow::Result;
use axum::http::{HeaderValue, header};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::problem::refuse;
use crate::base::text;
use crate::web::context::RequestContext;
use crate::web::response::RawResponse;

const CSS: &str = "text/css; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const SVG: &str = "image/svg+xml";
const PNG: &str = "image/png";
const MANIFEST: &str = "application/manifest+json";

struct Asset {
    name: &'static str,
    media_type: &'static str,
    content: &'static [u8],
}

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        Asset {
            name: $name,
            media_type: $media_type,
            content: include_bytes!(concat!("../assets/", $name)),
        }
    };
}

const ASSETS: &[Asset] = &[
    asset!("api.js", JAVASCRIPT),
    asset!("colours.js", JAVASCRIPT),
    asset!("comments.js", JAVASCRIPT),
    asset!("diff.js", JAVASCRIPT),
    asset!("side-by-side.js", JAVASCRIPT),
    asset!("console.css", CSS),
    asset!("console.js", JAVASCRIPT),
    asset!("dom.js", JAVASCRIPT),
    asset!("drafts.js", JAVASCRIPT),
    asset!("forms.js", JAVASCRIPT),
    asset!("field-errors.js", JAVASCRIPT),
    asset!("icon.png", PNG),
    asset!("icon.svg", SVG),
    asset!("manifest.json", MANIFEST),
    asset!("saved-drafts.js", JAVASCRIPT),
    asset!("uploads.js", JAVASCRIPT),
    asset!("live.js", JAVASCRIPT),
    asset!("logs.js", JAVASCRIPT),
    asset!("passkeys.js", JAVASCRIPT),
    asset!("regions.js", JAVASCRIPT),
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest = text::digest(ASSETS.iter().map(|asset| asset.content));
    digest[..10].to_owned()
});

#[derive(Deserialize, JsonSchema)]
pub struct AssetInput {
    name: String,
}

pub fn get(_: &RequestContext, input: AssetInput) -> Result<RawResponse> {
    let Some(asset) = ASSETS.iter().find(|asset| asset.name == input.name) else {
        refuse!(NotFound, "there is no such file", "load the page again");
    };
    let cache_for_ever = HeaderValue::from_static("max-age=31536000, immutable");
    let response = match asset.media_type {
        JAVASCRIPT => RawResponse::new(JAVASCRIPT, with_versioned_imports(asset.content)),
        media_type => RawResponse::new(media_type, asset.content),
    };
    Ok(response.with_header(header::CACHE_CONTROL, cache_for_ever))
}

pub fn address(name: &str) -> String {
    format!("/assets/{name}?{}", *VERSION)
}

/// Without this, a new script would import the old ones that a browser has cached.
fn with_versioned_imports(script: &[u8]) -> String {
    String::from_utf8_lossy(script).replace(".js\";", &format!(".js?{}\";", *VERSION))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_import_names_an_asset_and_its_version() {
        let mut imports = 0;
        for asset in ASSETS {
            let content = with_versioned_imports(asset.content);
            for (_, after) in content
                .lines()
                .filter_map(|line| line.split_once("} from "))
            {
                let is_served = ASSETS
                    .iter()
                    .any(|imported| after == format!("\"./{}?{}\";", imported.name, *VERSION));
                assert!(is_served, "{} imports {after}", asset.name);
                imports += 1;
            }
        }
        assert!(imports > 0);
    }
}
