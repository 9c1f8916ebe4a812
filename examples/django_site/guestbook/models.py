from django.db import models


class Signature(models.Model):
    name = models.CharField(max_length=100)
