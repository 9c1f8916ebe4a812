from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("seq", models.BigAutoField(primary_key=True, serialize=False)),
                ("prefix", models.TextField()),
                ("token", models.TextField()),
                ("task_id", models.CharField(max_length=256)),
                ("queue", models.TextField()),
                ("kind", models.TextField()),
                ("payload", models.TextField()),
                ("options", models.TextField()),
                ("size", models.IntegerField()),
                ("added_ms", models.BigIntegerField()),
                ("error", models.TextField(null=True)),
            ],
            options={
                "db_table": "conqueue_outbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["task_id"], name="conqueue_outbox_task_id")],
            },
        ),
    ]
