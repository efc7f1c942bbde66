from django.contrib.postgres.operations import TrigramExtension
from django.db import migrations


class Migration(migrations.Migration):
    """For the indexes of names in the apps above this one."""

    dependencies = [("accounts", "0001_initial")]
    operations = [TrigramExtension()]
