//! Letting deletion by age go on.

use super::{Client, Result, check};
use crate::messages::IncrementalAlterConfigsRequest;
use crate::resume::{self, Resumed};
use crate::text;

/// The first version of IncrementalAlterConfigs that has tagged fields.
const TAGGED: i16 = 1;

impl Client {
    /// Ends every wait, or with `dry_run` only lists them. `None` if the broker does not know how.
    pub async fn resume_deletion(&mut self, dry_run: bool) -> Result<Option<Resumed>> {
        let broker = self.any_broker().await?;
        if broker.version::<IncrementalAlterConfigsRequest>()? < TAGGED {
            return Ok(None);
        }
        let request = IncrementalAlterConfigsRequest::default()
            .with_validate_only(dry_run)
            .with_unknown_tagged_fields(resume::request());
        let answer = Resumed::among(&broker.call(&request).await?.unknown_tagged_fields);
        let Some(answer) = answer else { return Ok(None) };
        check(answer.error, answer.message.as_ref().map(text).as_ref(), || "the cluster".into())?;
        Ok(Some(answer))
    }
}
