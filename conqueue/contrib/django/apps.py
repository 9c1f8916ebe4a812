from django.apps import AppConfig


class ConqueueConfig(AppConfig):
    name = "conqueue.contrib.django"
    label = "conqueue"
