from .views import Views as Views
