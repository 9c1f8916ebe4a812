from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("email", models.EmailField(max_length=254)),
                (
                    "item",
                    models.CharField(choices=[("book", "book"), ("lamp", "lamp")], max_length=20),
                ),
                ("card", models.CharField(max_length=40)),
                ("status", models.CharField(default="unpaid", max_length=10)),
                ("placed_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="TaskRow",
            fields=[
                ("id", models.CharField(max_length=256, primary_key=True, serialize=False)),
                ("name", models.TextField(null=True)),
                ("status", models.CharField(default="added", max_length=10)),
                ("ended_at", models.DateTimeField(null=True)),
            ],
        ),
    ]
