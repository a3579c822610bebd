//! The vendors' speeds of service, which multiply a request's price.

use crate::model::config::Api;

/// What a request asks for, or what a reply says was served.
#[derive(Clone, Copy)]
pub struct Tier<'a> {
    pub service_tier: Option<&'a str>,
    pub speed: Option<&'a str>,
}

impl Tier<'_> {
    /// Its price as a multiple of the standard one. `None`: it leaves that open, as `auto` does.
    pub fn factor(self, api: Api) -> Option<f64> {
        // Anthropic's `service_tier` says only whether capacity that was bought beforehand is used.
        let word = match api {
            Api::Anthropic => self.speed?.to_lowercase(),
            Api::OpenAi | Api::Gemini => self.service_tier?.to_lowercase(),
        };
        match (api, word.trim_start_matches("service_tier_")) {
            (_, "default" | "standard") => Some(1.0),
            (Api::Anthropic, "fast") => Some(2.0),
            (Api::OpenAi | Api::Gemini, "flex") => Some(0.5),
            (Api::OpenAi, "priority" | "fast") => Some(2.0),
            (Api::Anthropic | Api::OpenAi, "ultrafast") => Some(6.0),
            // The factor is from 1.75 to 2, depending on the model.
            (Api::Gemini, "priority") => Some(2.0),
            _ => None,
        }
    }

    /// For a reply that does not say what was served. A discount that was only asked for does not
    /// count.
    pub fn requested_factor(self, api: Api) -> f64 {
        self.factor(api).unwrap_or(1.0).max(1.0)
    }
}
