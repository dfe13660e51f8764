//! `basic.publish`, and the header and body frames that follow it.

use super::{AmqpChannel, ChannelContext, MethodError, Suspension, during};
use crate::protocol::amqp091::codec::frame::{BASIC_CLASS, ContentHeader, Frame, FrameKind};
use crate::protocol::amqp091::codec::method::BasicPublish;
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode, Result};
use crate::session::BodyProgress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ExpectedFrame {
    Method,
    Header,
    Body,
}

impl ExpectedFrame {
    /// The error for a frame of any other kind.
    #[cold]
    pub fn violation(self) -> MethodError {
        let text = match self {
            Self::Method => {
                return ReplyCode::UnexpectedFrame
                    .because("expected method frame, got non method frame instead")
                    .into();
            }
            Self::Header => "expected content header for class 60, got non content header frame instead",
            Self::Body => "expected content body, got non content body frame instead",
        };
        during(BasicPublish::ID)(ReplyCode::UnexpectedFrame.because(text))
    }
}

#[inline]
fn add_header(payload: &[u8], context: &mut ChannelContext<'_>) -> Result<BodyProgress> {
    let ContentHeader { class, body_size, properties } = ContentHeader::parse(payload)?;
    if class != BASIC_CLASS {
        let text = format!("expected content header for class 60, got one for class {class} instead");
        return Err(ReplyCode::UnexpectedFrame.because(text));
    }
    Ok(context.session.add_properties(properties, body_size)?)
}

impl AmqpChannel {
    #[inline]
    pub(super) fn publish(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<()> {
        let BasicPublish { exchange, routing_key, mandatory, immediate, .. } = BasicPublish::parse(frame.payload)?;
        if immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        if context.session.begin_publish(exchange, routing_key, mandatory, context.writer)? {
            self.expected = ExpectedFrame::Header;
        } else {
            self.retry_after_batch(frame, context);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn handle_content(
        &mut self,
        frame: Frame<'_>,
        context: &mut ChannelContext<'_>,
    ) -> Result<(), MethodError> {
        let progress = match (self.expected, frame.kind) {
            (ExpectedFrame::Header, FrameKind::Header) => add_header(frame.payload, context),
            (ExpectedFrame::Body, FrameKind::Body) => {
                context.session.add_body(frame.payload).map_err(ProtocolError::from)
            }
            _ => return Err(self.expected.violation()),
        };
        match progress.map_err(during(BasicPublish::ID))? {
            BodyProgress::Incomplete => self.expected = ExpectedFrame::Body,
            BodyProgress::Complete => self.expected = ExpectedFrame::Method,
            BodyProgress::Spooled => {
                self.expected = ExpectedFrame::Method;
                self.leave_unfinished(Suspension::Batch(None), context);
            }
        }
        Ok(())
    }
}
