from django.tasks import task

from guestbook.models import Signature


@task
def sign(name):
    return Signature.objects.create(name=name).pk


@task(queue_name="mail", takes_context=True)
async def thank(context, name):
    return f"Thanks, {name}: one of {await Signature.objects.acount()} (attempt {context.attempt})"
