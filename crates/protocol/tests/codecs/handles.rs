//! Message ids and recall handles.

use proptest::collection::vec;
use proptest::prelude::*;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::SendReceipt;
use sprocket_protocol::{Content, LogOffset, MessageId, MessageIds, QueueOffset, RecallHandle};

use crate::inputs::{cases, damage, host, host_bytes, text};

fn id() -> impl Strategy<Value = MessageId> {
    (host(), any::<u64>()).prop_map(|(broker, offset)| MessageId { broker, offset: LogOffset(offset) })
}

fn hex(id: &MessageId) -> String {
    host_bytes(id.broker).into_iter().chain(id.offset.0.to_be_bytes()).map(|byte| format!("{byte:02X}")).collect()
}

prop_compose! {
    fn handle()(
        (topic, broker) in ("[a-z%|_-]{1,9}", "[^ ]{1,9}"),
        (due, unique_key) in (any::<i64>(), text()),
    ) -> RecallHandle {
        RecallHandle { topic, broker, due, unique_key }
    }
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_message_id_is_the_hex_of_address_port_and_offset(id in id()) {
        prop_assert_eq!(id.to_string(), hex(&id));
        prop_assert_eq!(hex(&id).parse(), Ok(id));
        prop_assert_eq!(hex(&id).to_lowercase().parse(), Ok(id));
    }

    #[test]
    fn only_an_ids_own_text_reads_as_that_id(id in id(), damage in damage()) {
        let text = String::from_utf8_lossy(&damage.apply(hex(&id).into())).into_owned();
        if let Ok(read) = text.parse::<MessageId>() {
            prop_assert_eq!(hex(&read), text.to_uppercase());
        }
    }

    #[test]
    fn a_batchs_ids_are_joined_by_commas(ids in vec(id(), 1..4)) {
        let receipt = SendReceipt {
            ids: MessageIds { first: ids[0], others: ids[1..].to_vec() },
            queue: 0,
            queue_offset: QueueOffset(0),
            unique_key: None,
            recall_handle: None,
            region: "",
            trace_on: true,
        };
        let (mut frame, mut header) = (Vec::new(), Header::default());
        Envelope::response_to(&header).write(&receipt, &mut frame);
        take_frame(&mut &frame[..], &mut header)?;
        let joined = ids.iter().map(hex).collect::<Vec<_>>().join(",");
        prop_assert!(header.fields().any(|field| field == ("msgId", &joined)));
        prop_assert_eq!(SendReceipt::read(&header, &[])?, receipt);
    }

    #[test]
    fn a_recall_handle_reads_back_with_or_without_padding(handle in handle()) {
        let text = handle.encode();
        prop_assert_eq!(RecallHandle::decode(text.trim_end_matches('=')), Some(handle.clone()));
        prop_assert_eq!(RecallHandle::decode(&text), Some(handle));
    }

    #[test]
    fn a_damaged_recall_handle_is_refused_or_well_formed(handle in handle(), damage in damage()) {
        if let Some(read) = RecallHandle::decode(&String::from_utf8_lossy(&damage.apply(handle.encode().into()))) {
            prop_assert_eq!(RecallHandle::decode(&read.encode()), Some(read));
        }
    }
}

#[test]
fn a_unique_key_is_not_taken_for_an_offset_id() {
    assert!("7F000001A1B218B4AAC2000004D20000".parse::<MessageId>().is_err());
}

#[test]
fn a_recall_handle_is_url_safe_base64_of_five_words_and_names_the_millisecond_after_the_due_time() {
    let handle = RecallHandle { topic: "t".into(), broker: "b".into(), due: 16, unique_key: "~~~???".into() };
    assert_eq!(handle.encode(), "djEgdCBiIDE3IH5-fj8_Pw==");
}
