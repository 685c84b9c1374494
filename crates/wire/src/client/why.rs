//! Asking a partition's leader what keeps its segments.

use super::{Client, Error, Result, Retry, TIMEOUT, Topic, check};
use crate::messages::DescribeConfigsRequest;
use crate::messages::describe_configs_request::DescribeConfigsResource;
use crate::why::{Answer, Kept, Question};
use crate::{configs, text};

/// The first version of DescribeConfigs that has tagged fields.
const TAGGED: i16 = 4;

impl Client {
    /// Every segment of a partition, oldest first. `None` if the broker is not chiplog.
    pub async fn segments(
        &mut self,
        topic: &mut Topic,
        partition: i32,
    ) -> Result<Option<Vec<Kept>>> {
        let (mut retry, mut segments, mut from) = (Retry::within(TIMEOUT), Vec::new(), 0);
        loop {
            match self.ask_why(topic, Question { partition, from }).await {
                Ok(Some(answer)) => {
                    segments.extend(answer.segments);
                    if std::mem::replace(&mut from, answer.next) >= from {
                        return Ok(Some(segments));
                    }
                }
                Ok(None) => return Ok(None),
                Err(error) => retry.relocate(error, self, topic).await?,
            }
        }
    }

    async fn ask_why(&mut self, topic: &Topic, question: Question) -> Result<Option<Answer>> {
        let leader = self.broker(topic.leader(question.partition)?).await?;
        if leader.version::<DescribeConfigsRequest>()? < TAGGED {
            return Ok(None);
        }
        let resource = DescribeConfigsResource::default()
            .with_resource_type(configs::TOPIC)
            .with_resource_name(text(topic.name.as_str()))
            .with_configuration_keys(Some(vec![text("cleanup.policy")]));
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![resource])
            .with_unknown_tagged_fields(question.to_tags());
        let (response, subject) =
            (leader.call(&request).await?, || topic.subject(question.partition));
        let result = response.results.first().ok_or(Error::Unanswered)?;
        check(result.error_code, result.error_message.as_ref(), subject)?;
        let answer = Answer::among(&response.unknown_tagged_fields);
        answer.map(|answer| check(answer.error, None, subject).map(|()| answer)).transpose()
    }
}
