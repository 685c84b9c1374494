//! Asking a partition's leader why it keeps each segment.

use chiplog_wire::messages::DescribeConfigsRequest;
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::why::{KeptSegment, SegmentPage, SegmentQuery};
use chiplog_wire::{configs, text};

use crate::{Client, Error, Result, Retry, TIMEOUT, TopicDescription, check};

/// The first version of DescribeConfigs that has tagged fields.
const TAGGED: i16 = 4;

/// Every segment of a partition, oldest first. `None` if the broker is not chiplog.
pub async fn describe_segments(
    client: &mut Client,
    topic: &mut TopicDescription,
    partition: i32,
) -> Result<Option<Vec<KeptSegment>>> {
    let (mut retry, mut segments, mut from) = (Retry::within(TIMEOUT), Vec::new(), 0);
    loop {
        match request_page(client, topic, SegmentQuery { partition, from }).await {
            Ok(Some(answer)) => {
                segments.extend(answer.segments);
                if std::mem::replace(&mut from, answer.next) >= from {
                    return Ok(Some(segments));
                }
            }
            Ok(None) => return Ok(None),
            Err(error) => client.refresh_leaders(topic, error, &mut retry).await?,
        }
    }
}

async fn request_page(
    client: &mut Client,
    topic: &TopicDescription,
    question: SegmentQuery,
) -> Result<Option<SegmentPage>> {
    let leader = client.broker(topic.leader(question.partition)?).await?;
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
    let (response, subject) = (leader.call(&request).await?, || topic.subject(question.partition));
    let result = response.results.first().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), subject)?;
    let answer = SegmentPage::among(&response.unknown_tagged_fields);
    answer.map(|answer| check(answer.error, None, subject).map(|()| answer)).transpose()
}
