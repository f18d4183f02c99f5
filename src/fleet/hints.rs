//! Receives hints: the messages by which the store asks a process to call before its next renewal.

use std::sync::Arc;

use redis::{Msg, PushInfo, PushKind};
use tokio::sync::Notify;

use super::script::slots_to_keep;
use crate::shim::Mutex;

pub(super) struct Hints {
    pub(super) channel: String,
    /// The slots that the last hint lets the process keep.
    received: Mutex<Option<usize>>,
    notify: Arc<Notify>,
}

impl Hints {
    pub(super) fn new(channel: String, notify: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { channel, received: Mutex::default(), notify })
    }

    pub(super) fn take(&self) -> Option<usize> {
        self.received.lock().take()
    }

    /// A lost connection counts as a hint, since hints may have been lost with it.
    pub(super) fn receive(&self, push: PushInfo) {
        if matches!(push.kind, PushKind::Message | PushKind::Disconnection) {
            let message = Msg::from_push_info(push).and_then(|it| it.get_payload::<String>().ok());
            *self.received.lock() = Some(slots_to_keep(&message.unwrap_or_default()));
            self.notify.notify_one();
        }
    }
}
