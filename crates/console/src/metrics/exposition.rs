//! Prometheus's text format.

use std::fmt::{Display, Write};

use chiplog_log::internal::meters::Distribution;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<'a> = [(&'static str, &'a str)];

/// Each sample belongs to the family that was begun last.
#[derive(Default)]
pub(super) struct Exposition {
    text: String,
    /// The current family's name, without the `chiplog_` prefix.
    name: &'static str,
}

impl Exposition {
    pub fn finish(self) -> String {
        self.text
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "counter", help)
    }

    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP chiplog_{name} {help}\n# TYPE chiplog_{name} {kind}");
        self.name = name;
        self
    }

    pub fn histogram(&mut self, labels: &Labels<'_>, distribution: &Distribution) {
        let bounds = distribution
            .within
            .iter()
            .map(|(bound, count)| (bound.as_secs_f64().to_string(), *count));
        for (bound, count) in bounds.chain([("+Inf".into(), distribution.count)]) {
            self.sample("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.sample("_sum", labels, distribution.sum.as_secs_f64());
        self.sample("_count", labels, distribution.count);
    }

    pub fn value(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    pub fn sample(&mut self, suffix: &str, labels: &Labels<'_>, value: impl Display) {
        let _ = write!(self.text, "chiplog_{}{suffix}", self.name);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            let _ = write!(self.text, "{}{name}=\"{text}\"", if index == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
