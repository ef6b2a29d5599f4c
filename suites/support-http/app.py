"""A small support assistant: it picks an intent by keywords, and answers from a list of replies."""

import re

KEYWORDS = {
    "refund": "refund|money back|reimburs|charged twice|overcharg|reembolso|devuelv|erstatt|geld zurück",
    "cancel": "cancel|unsubscribe|close my account|stop (my|the) (plan|subscription)|darme de baja|kündig|stornier",
    "login": "password|log ?in|sign ?in|locked|two-factor|2fa|contraseña|iniciar sesión|passwort|anmeld",
    "billing": "invoice|receipt|card|payment|vat|bill|factura|tarjeta|rechnung|zahlung",
    "shipping": "deliver|ship|parcel|package|track|arriv|courier|paquete|envío|entrega|paket|liefer",
}
REPLIES = {
    "refund": "I have asked our team to look at a refund. You will hear from us within two working days.",
    "cancel": "You can cancel under Account > Plan. Tell me if you would like me to do it for you.",
    "login": "Use the reset link on the sign-in page. We will never ask you for your password.",
    "billing": "Your invoices and payment methods are under Account > Billing.",
    "shipping": "The tracking link in your confirmation shows where your parcel is.",
    "other": "I will pass this on to a colleague, who will answer you today.",
}


def answer(message: str) -> dict[str, str]:
    intent = next((name for name, words in KEYWORDS.items() if re.search(words, message, re.IGNORECASE)), "other")
    return {"label": intent, "reply": REPLIES[intent]}
