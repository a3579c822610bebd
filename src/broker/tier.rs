//! The vendors' speeds of service, which multiply a request's price.

/// What a tier costs, as a multiple of the standard one. `None`: the word leaves it open, as `auto` does.
pub fn factor(tier: &str) -> Option<f64> {
    match &*tier.to_lowercase() {
        "flex" => Some(0.5),
        "default" | "standard" => Some(1.0),
        "priority" | "fast" => Some(2.0),
        "ultrafast" => Some(6.0),
        _ => None,
    }
}

/// For a reply that does not say what was served: the dearest that was asked for, and never a discount.
pub fn requested_factor<'a>(tiers: impl IntoIterator<Item = &'a String>) -> f64 {
    tiers.into_iter().filter_map(|tier| factor(tier)).fold(1.0, f64::max)
}
