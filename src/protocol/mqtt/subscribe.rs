//! SUBSCRIBE and UNSUBSCRIBE. No other packet is read until they have been answered.

use std::sync::Arc;

use super::MqttFrontEnd;
use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::{MqttError, MqttResult, ReasonCode};
use crate::message::mqtt_section::MqttQos;
use crate::protocol::front_end::{FrontEndContext, RequestError, SessionCall};
use crate::session::{MqttSubscription, MqttSubscriptionOptions, RetainHandling, SHARED_FILTER_PREFIX};

pub(super) struct PendingSuback {
    packet_id: u16,
    codes: Vec<ReasonCode>,
    reason: Option<MqttError>,
    /// For each subscription that the broker is asked to add, its place in `codes`, and its filter if it is to get the
    /// retained messages.
    asked: Vec<(usize, Option<Arc<str>>)>,
}

pub(super) struct PendingUnsuback {
    packet_id: u16,
    codes: Vec<ReasonCode>,
    /// For each subscription that the broker is asked to remove, its place in `codes` and its filter.
    asked: Vec<(usize, Arc<str>)>,
}

fn granted(qos: MqttQos) -> ReasonCode {
    match qos {
        MqttQos::AtMostOnce => ReasonCode::Success,
        MqttQos::AtLeastOnce => ReasonCode::GrantedQos1,
        MqttQos::ExactlyOnce => ReasonCode::GrantedQos2,
    }
}

/// A refusal with one of the codes that SUBACK and UNSUBACK have.
fn subscription_error(error: &RequestError) -> MqttError {
    let mut error = MqttError::from(error);
    if !matches!(error.code, ReasonCode::NotAuthorized | ReasonCode::QuotaExceeded) {
        error.code = ReasonCode::UnspecifiedError;
    }
    error
}

impl MqttFrontEnd {
    /// The subscriptions are in the table at once. If the broker then refuses one, the connection ends.
    pub(super) fn subscribe(
        &mut self,
        packet_id: u16,
        filters: &[(&str, MqttSubscriptionOptions)],
        context: &mut FrontEndContext,
    ) -> MqttResult<()> {
        if filters.iter().any(|(filter, options)| options.no_local && filter.starts_with(SHARED_FILTER_PREFIX)) {
            return Err(ReasonCode::ProtocolError.because("a shared subscription cannot have No Local"));
        }
        self.holds_input = true;
        self.with_subscriber(context, |subscriber, io| {
            let mut pending = PendingSuback { packet_id, codes: Vec::new(), reason: None, asked: Vec::new() };
            let mut changes = Vec::new();
            let mut new_shares = Vec::new();
            let mut uses_own_queue = [false; 2];
            for &(filter, options) in filters {
                let new = MqttSubscription::new(filter, options, io.terms.writer.is_v5());
                if let Err(error) = subscriber.subscriptions.check(&new) {
                    pending.codes.push(error.code);
                    pending.reason.get_or_insert(error);
                    continue;
                }
                let old = subscriber.subscriptions.insert(new.clone());
                let wants_retained = match options.retain_handling {
                    _ if new.is_shared() => false,
                    RetainHandling::Always => true,
                    RetainHandling::IfNew => old.is_none(),
                    RetainHandling::Never => false,
                };
                if new.is_shared() {
                    new_shares.extend(old.is_none().then(|| new.clone()));
                    uses_own_queue[1] |= io.terms.session.is_stored;
                } else {
                    uses_own_queue[usize::from(options.qos != MqttQos::AtMostOnce)] = true;
                }
                pending.asked.push((pending.codes.len(), wants_retained.then(|| new.filter.clone())));
                pending.codes.push(granted(options.qos));
                changes.push((new, old));
            }
            io.request(MqttRequest::Subscribe { changes, added: 0 }, MqttAnswer::Suback(pending.into()));
            for (qos, is_used) in [MqttQos::AtMostOnce, MqttQos::AtLeastOnce].into_iter().zip(uses_own_queue) {
                if is_used {
                    subscriber.consume_own(qos, io);
                }
            }
            for share in &new_shares {
                subscriber.consume_shared(share, io);
            }
        });
        Ok(())
    }

    pub(super) fn conclude_subscribe(
        &mut self,
        PendingSuback { packet_id, mut codes, reason, asked }: PendingSuback,
        added: usize,
        failure: Option<RequestError>,
        last_retained: u64,
        context: &mut FrontEndContext,
    ) {
        let failure = failure.as_ref().map(subscription_error);
        if let Some(failure) = &failure {
            for (place, _) in asked.iter().skip(added) {
                codes[*place] = failure.code;
            }
        }
        let reason = failure.as_ref().or(reason.as_ref()).map_or("", |error| &error.text);
        self.terms.writer.suback(context.output(), packet_id, &codes, reason);
        if let Some(failure) = failure {
            return self.fail(failure, context);
        }
        let filters = asked.into_iter().filter_map(|(_, filter)| filter);
        match self.with_subscriber(context, |subscriber, io| subscriber.ask_for_retained(filters, last_retained, io)) {
            Ok(is_reading) => self.holds_input = is_reading,
            Err(error) => self.fail(error, context),
        }
    }

    /// The first retained messages go out ahead of the answer to any later packet.
    pub(super) fn retained_pages_have_come(&mut self, context: &mut FrontEndContext) {
        if !self.awaited.changes_subscriptions() {
            self.holds_input = false;
            self.with_subscriber(context, |subscriber, io| subscriber.advance(io));
        }
    }

    pub(super) fn unsubscribe(&mut self, packet_id: u16, filters: &[&str], context: &mut FrontEndContext) {
        self.holds_input = true;
        self.with_subscriber(context, |subscriber, io| {
            let codes = vec![ReasonCode::NoSubscriptionExisted; filters.len()];
            let mut pending = PendingUnsuback { packet_id, codes, asked: Vec::new() };
            let mut subscriptions = Vec::new();
            for (place, filter) in filters.iter().enumerate() {
                let Some(subscription) = subscriber.subscriptions.get(filter) else { continue };
                if subscription.is_shared() {
                    io.call(SessionCall::Cancel(subscription.filter.clone()), MqttAnswer::Nothing);
                }
                pending.asked.push((place, subscription.filter.clone()));
                subscriptions.push(subscription.clone());
            }
            let request = MqttRequest::Unsubscribe { subscriptions, failures: Vec::new() };
            io.request(request, MqttAnswer::Unsuback(pending.into()));
        });
    }

    pub(super) fn conclude_unsubscribe(
        &mut self,
        PendingUnsuback { packet_id, mut codes, asked }: PendingUnsuback,
        failures: Vec<Option<RequestError>>,
        context: &mut FrontEndContext,
    ) {
        let subscriptions = &mut self.subscriber.get_or_insert_default().subscriptions;
        let mut reason = None;
        for ((place, filter), failure) in asked.into_iter().zip(failures) {
            if let Some(error) = failure.as_ref().map(subscription_error) {
                let is_forbidden = error.code == ReasonCode::NotAuthorized;
                codes[place] = if is_forbidden { error.code } else { ReasonCode::UnspecifiedError };
                reason.get_or_insert(error.text);
            } else if subscriptions.remove(&filter).is_some() {
                codes[place] = ReasonCode::Success;
            }
        }
        self.terms.writer.unsuback(context.output(), packet_id, &codes, reason.as_deref().unwrap_or_default());
        self.holds_input = false;
    }
}
