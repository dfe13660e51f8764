//! The permission that it takes to create a queue or an exchange that passes messages on.

use amq_protocol::protocol::AMQPClass;
use anyhow::bail;

use crate::api::*;
use crate::method;
use crate::support::*;

/// Sends `frames` until the broker closes the channel, which has to be with 403 and by the time that `is_late`.
async fn repeat_until_refused(wire: &mut Wire, frames: &[u8], is_late: impl Fn() -> bool) -> TestResult {
    loop {
        let was_late = is_late();
        wire.write(frames).await?;
        match wire.method().await? {
            AMQPClass::Channel(amq_protocol::protocol::channel::AMQPMethod::Close(close)) => {
                assert_eq!(close.reply_code, 403, "{close:?}");
                wire.write(&method!(1, Channel channel::CloseOk {})).await?;
                return wire.call(&method!(1, Channel channel::Open {})).await.map(drop);
            }
            _ if was_late => bail!("a redeclaration has created what its user may not create"),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_redeclaration_that_races_a_delete_cannot_create_a_way_into_a_forbidden_exchange() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let user = api.add_user("u", "", [".*", "", ".*"]).await?;
    let (mut owner, mut wire) = (Wire::open(&api.amqp_url("%2f")).await?, Wire::open(&user.amqp_url("%2f")).await?);
    for argument in ["x-dead-letter-exchange", "alternate-exchange", "x-transaction-check-queue"] {
        let (is_queue, arguments) = (argument == "x-dead-letter-exchange", table(&json!({ argument: "secret" })));
        let declare = |nowait| match is_queue {
            true => {
                method!(1, Queue queue::Declare { queue: "n".into(), arguments: arguments.clone(), nowait: nowait })
            }
            false => method!(1, Exchange exchange::Declare {
                exchange: "n".into(), kind: "direct".into(), arguments: arguments.clone(), nowait: nowait
            }),
        };
        let delete = match is_queue {
            true => method!(1, Queue queue::Delete { queue: "n".into() }),
            false => method!(1, Exchange exchange::Delete { exchange: "n".into() }),
        };
        let burst = [declare(true).repeat(100), declare(false)].concat();
        for _ in 0..60 {
            owner.call(&declare(false)).await?;
            // Declaring what exists takes no permission for the target.
            wire.call(&declare(false)).await?;
            let is_deleted = std::cell::Cell::new(false);
            let deleting = async { owner.call(&delete).await.map(|_| is_deleted.set(true)) };
            tokio::try_join!(biased; repeat_until_refused(&mut wire, &burst, || is_deleted.get()), deleting)?;
        }
    }
    Ok(())
}
