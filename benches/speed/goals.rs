//! Prints each figure beside its goal, and remembers whether any was missed.

#[derive(Default)]
pub struct Goals {
    missed: usize,
}

impl Goals {
    pub fn at_most(&mut self, what: &str, figure: f64, limit: f64, unit: &str) {
        let verdict = self.record(figure <= limit);
        println!("{what}: {figure:.2}{unit} (at most {limit}{unit}: {verdict})");
    }

    pub fn at_least(&mut self, what: &str, figure: f64, limit: f64, unit: &str) {
        let verdict = self.record(figure >= limit);
        println!("{what}: {figure:.1}{unit} (at least {limit}{unit}: {verdict})");
    }

    pub fn are_all_met(&self) -> bool {
        self.missed == 0
    }

    fn record(&mut self, is_met: bool) -> &'static str {
        if is_met {
            return "met";
        }
        self.missed += 1;
        "MISSED"
    }
}
