"""Takes a Redis URL, then pairs of an id and a name. Caches each pair through Django."""

import sys

import django
from django.conf import settings
from django.core.cache import caches
from django.db import models

url, *pairs = sys.argv[1:]
backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}
settings.configure(
    CACHES={"default": backend, "shop": {**backend, "KEY_PREFIX": "shop", "VERSION": 3}}
)
django.setup()


class Product(models.Model):
    name = models.CharField(max_length=40)
    v = models.IntegerField(default=0)

    class Meta:
        app_label = "shop"


for product_id, name in zip(pairs[::2], pairs[1::2], strict=True):
    product = Product(id=int(product_id), name=name)
    caches["default"].set(f"product:{product_id}", product)
    caches["shop"].set(f"name:{name}", "cached")
